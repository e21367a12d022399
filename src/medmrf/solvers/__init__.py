"""Methods that minimise an energy. Each subpackage imports only from those after it in this list:
portfolio, graphcut, message_passing, dual_ascent, local_search, exact.
"""

# Each name's class of options, which is imported when it is asked for, so that commands start fast.
METHODS = {
    "auto": "medmrf.solvers.portfolio.auto:Auto",
    "fastpd": "medmrf.solvers.graphcut.fastpd:FastPD",
    "expansion": "medmrf.solvers.graphcut.expansion:Expansion",
    "swap": "medmrf.solvers.graphcut.swap:Swap",
    "trws": "medmrf.solvers.message_passing.trws:TRWS",
    "subgradient": "medmrf.solvers.message_passing.subgradient:Subgradient",
    "admm": "medmrf.solvers.message_passing.admm:ADMM",
    "tree": "medmrf.solvers.message_passing.trees:Tree",
    "cycles": "medmrf.solvers.portfolio.cycles:Cycles",
    "exact": "medmrf.solvers.exact.elimination:Exact",
    "local": "medmrf.solvers.local_search.search:LocalSearch",
}
