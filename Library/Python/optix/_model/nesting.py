"""Which span lies inside which."""

import numpy as np

from optix._model.columns import Int32s, SpanFlag, Spans


def parents_of(spans: Spans) -> Int32s:
    parents = np.full(len(spans), -1, np.int32)
    end = (spans.start + spans.duration).tolist()
    lanes = list(zip(spans.track.tolist(), spans.task.tolist(), strict=True))
    stack: list[int] = []
    order = np.lexsort((-spans.duration, spans.start, spans.task, spans.track))
    for row in order[(spans.flags[order] & SpanFlag.ASYNC) == 0].tolist():
        while stack and (lanes[stack[-1]] != lanes[row] or end[stack[-1]] < end[row]):
            stack.pop()
        if stack:
            parents[row] = stack[-1]
        stack.append(row)
    return parents
