from monaict.cli import main

main()
