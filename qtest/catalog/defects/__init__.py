"""The known defects. Each package here is named in the entry-point group ``qtest.defects``."""
