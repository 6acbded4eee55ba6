# Detection if the data has one class besides noise, and otherwise species.
name: auto
