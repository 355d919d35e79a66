from msvr.tuning.serial import run_here

__all__ = ["run_here"]
