"""The graph IR: whole models, in terms that belong to no framework, and their way to kernels in the tile language.

An importer builds an `ir.Graph` of `ops`. `planner.make_plan` turns it into a `plan.Plan`, which is plain data.
`folding` evaluates the plan's constants, `building` compiles its kernels, and `executor` runs its calls.
"""
