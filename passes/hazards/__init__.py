"""Control codes: scoreboards, stalls and reuse flags, and the fix for LDGSTS."""
