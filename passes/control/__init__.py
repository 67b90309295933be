"""Control codes: scoreboards, stalls, yield and reuse flags."""
