"""Turns changes of risk into alerts: monitor, debounce, outbox and delivery, driven by the notifier."""
