"""What a run produces: findings, the report, profiles and recordings, and their files."""

# Pickles from Smalti 0.1.0 name these classes by this module.
from smalti._report.report import Finding as Finding
from smalti._report.report import Location as Location
