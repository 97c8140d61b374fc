"""A folder of traces or captures as one job: read file by file, in parallel, and added up."""
