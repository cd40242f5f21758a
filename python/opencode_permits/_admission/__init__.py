"""Takes calls, subagents, model requests and processes through their stages.

Stages are always taken in this order, which is why the work of opencodes cannot deadlock:

    a call:     its step, its subagent's slot, its shared pools, its local pools
    a request:  its subagent's slot, the warm-up of its prefix, its shared pools, its local pools
"""
