"""The scripts that we race. They use none of our code."""
