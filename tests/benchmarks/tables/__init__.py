"""One module for each table of docs/results/performance.md, with a function `create_table(quick) -> Table`.

The peers' environment imports these modules too, and the harness must stay small or its memory would count toward each
case's. So import torch, monaict and the peers inside the functions that use them.
"""
