"""What a run tests, and where: the commit, the change, the CI job and the machine."""
