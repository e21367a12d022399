"""What every layer needs: compiling, vectors, threads, memory, progress and errors."""
