"""The code that runs inside the sandbox.

A zygote is a clean interpreter that confines itself, loads a tool's packages and then forks one
worker for each job. A worker confines itself further, does its job and exits. Both talk to the host
in lines of JSON. Of Habilis they import only `conversion`.
"""
