from tokendyno.cli import main

raise SystemExit(main())
