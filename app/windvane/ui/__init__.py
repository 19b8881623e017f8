"""The HTML pages: the schedule, the board, and one for each airport. They render the API's responses."""
