from asrlab.cli import main

main()
