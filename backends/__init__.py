"""MLIR text, a launch and arrays in; arrays, each stage's IR or a stage's failure out."""
