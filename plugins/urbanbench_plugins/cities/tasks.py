"""The tasks that the built-in cities share."""

from urbanbench import Task

CHECKIN = Task(
    "checkin",
    "Check-ins gather where restaurants, shops, night life and stations draw people to spend their time. "
    "Commercial and mixed land use, and many arriving trips, raise their number.",
)
CRIME = Task(
    "crime",
    "Crime rises where many people pass bars, shops and transport stops, and where land stands vacant. "
    "The mix of homes and businesses, and the trips in and out, shape how much of it is reported.",
)
SERVICE = Task(
    "service",
    "Service calls come from residents who report noise, waste and broken streets or buildings. "
    "Dense housing, busy venues nearby and heavy traffic all bring more of them.",
)
# A thirteenth label covers one region, so the papers ask for 12 clusters.
DISTRICTS = Task("districts", "Community districts.", core=False, clusters=12)
POPULATION = Task(
    "population",
    "Population is highest where land is given to housing, with schools, groceries and clinics to serve it. "
    "Such regions send out many daily trips to work and take them back in.",
    core=False,
)
