from fanout_platform.cli import main

main()
