"""`gass report`: one self-contained page that explains the machine code of a cubin.

code, explain, occupancy    what there is to say, from the cubin's bytes alone
graph, charts, listing      pictures and tables
page                        the whole, built with `markup`, which escapes all text
"""
