"""The planner, which turns a declared plan into the steps that one pass runs.

Whatever it decides, the elements, their order, the failures and the checkpoints stay those of the
declared plan. It knows a step only by its traits and its role.
"""
