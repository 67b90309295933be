"""Compile every form of every PTX instruction with gass and with ptxas, and compare the two.

`syntax` lists the forms, and ptxas decides which exist. Both cubins run in the simulator, and
`oracle` settles any dispute from the manual. What a simulator cannot show, the order of memory
accesses, is read from the two listings. `explained` has the reason for each difference that stays.
"""
