"""Write device code: pack, extract and prune."""
