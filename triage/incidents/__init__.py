"""What went wrong in a run, in the form in which runs are compared. Nothing here judges."""
