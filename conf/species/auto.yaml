# Every setting is chosen from the training data.
name: auto
