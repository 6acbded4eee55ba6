# A class for each type of call.
name: calltype
