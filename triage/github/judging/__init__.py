"""From the checks of a change to its report: the base, trunk's runs, and how much of them to read."""
