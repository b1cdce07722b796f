"""The only folder that imports DALI.

The rest of the core imports these modules inside functions, so that it works without DALI.
"""
