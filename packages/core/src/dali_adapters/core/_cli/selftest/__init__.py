"""``doctor --gpu``: check the GPU path of each framework, and time it beside stock DALI."""
