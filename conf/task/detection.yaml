# Any call against background. Several labels become one class, target; data.targets chooses which.
name: detection
