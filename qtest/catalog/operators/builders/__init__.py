"""The pieces that operator records are built from. No record stands here."""
