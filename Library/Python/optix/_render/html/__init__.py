"""Self-contained pages. Python describes a page as blocks; the scripts beside it draw them."""

from optix._render.html.comparison import comparison_page
from optix._render.html.diff import diff_page
from optix._render.html.page import embed
from optix._render.html.report import report_page

__all__ = ["comparison_page", "diff_page", "embed", "report_page"]
