"""The rates that a run's rule gives it, in words."""

from msvr.algorithms.schedules.schedule import RATES, Schedule


def explain(schedule: Schedule) -> list[str]:
    """Say with which rates a run starts, and warn of each cap that binds at some point."""
    settings, steps = schedule.settings, schedule.steps or 1
    rates = ", ".join(f"{name} {value:.6g}" for name, value in zip(RATES, schedule.rates(0), strict=True))
    lines = [
        f"rule {settings.rule_name} at blocks_per_step {settings.blocks_per_step}, samples_per_block "
        f"{settings.samples_per_block} and {schedule.budget:,} samples: {rates} at the start of {steps:,} steps"
        + (f", after {schedule.warm_samples:,} samples of ordinary training" if schedule.warm_steps else "")
    ]
    for index, name in enumerate(RATES):
        for t in (0, steps - 1):
            if name in schedule.capped(t):
                asked, cap = schedule.uncapped(t)[index], schedule.place(t)[0].caps[index]
                lines.append(f"warning: the rule asks for {name} {asked:.4g}, which is capped at {cap:g}")
                break
    return lines
