# A class for each species.
name: species
