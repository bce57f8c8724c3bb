"""Divides tests among shards by how long they are likely to take."""
