"""All that the runner, outside pytest, and the plugins inside it exchange."""
