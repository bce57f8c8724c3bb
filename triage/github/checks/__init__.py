"""What checked a commit, as far as the listings of GitHub tell."""
