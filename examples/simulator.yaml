# The module lies beside this file. Every trial may pass so many paths through the simulator, forwards or backwards.
problem: "simulator:Calibration"
budget: {trials: 24, passes: 300000}
