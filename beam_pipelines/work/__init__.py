"""What an unfinished job keeps beside its output: the work folder, locks, progress and crash marks."""
