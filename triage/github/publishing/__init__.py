"""What the bot writes to GitHub: the comment, the status, annotations and reruns."""
