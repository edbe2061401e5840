import sys

from smalti._cli import main

sys.exit(main())
