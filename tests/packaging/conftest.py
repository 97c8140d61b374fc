import pytest

pytest.register_assert_rewrite("packaging_tools")
