"""Other trainers, each as a program that prints one line of JSON."""
