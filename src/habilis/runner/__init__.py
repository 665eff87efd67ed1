"""What a run is asked to do, what it draws on, and how it is carried out in this process."""
