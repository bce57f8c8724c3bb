"""The pull-request bot: fetches a commit's checks from GitHub, and publishes their triage there."""
