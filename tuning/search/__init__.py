"""The ledger of a study's trials, and the interfaces of its strategy and its workload. Nothing here knows of Ray."""
