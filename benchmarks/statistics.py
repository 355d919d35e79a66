"""MSVR against its rivals, on four losses over statistics of the whole data set. docs/when-it-pays.md has the tables.

whole_data/ holds the workloads and the measurements.
"""

if __name__ == "__main__":
    from whole_data.measure import main

    main(__doc__)
else:
    # Python looks in a script's folder first, so every benchmark finds this file in place of the standard library's.
    import sys
    import sysconfig
    from importlib.util import module_from_spec, spec_from_file_location

    spec = spec_from_file_location(__name__, f"{sysconfig.get_path('stdlib')}/statistics.py")
    sys.modules[__name__] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[__name__])
