"""Random PTX, and an evaluator of PTX that shares nothing with gass.

instructions, statements, together      its pieces
    generate                                a seed's kernel
spell                                   its text
floats, meanings, collectives           what the manual says that each instruction gives
translate, oracle                       a module's right answers
"""
