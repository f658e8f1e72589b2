"""The Beam graph of a job, and running it: from Python, on any runner, with a hold on the output."""
