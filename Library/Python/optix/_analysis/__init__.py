"""Questions asked of a TraceData. Each answer is a frozen dataclass; nothing here formats."""
