"""From a failing kernel to one minimal finding with the stage to blame."""
