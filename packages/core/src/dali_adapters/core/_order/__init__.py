"""The order stage: which sample takes which position, and which rank takes it at which step.

Saved states stand for the order that these modules compute, so their results must never change.
"""
